"""The objects that cavum sends back: SEG, structured reports, capture and rejection note."""
