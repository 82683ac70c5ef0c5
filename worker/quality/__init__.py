"""Site validation: agreement with reference measurements, and each scanner's trends and drift."""
