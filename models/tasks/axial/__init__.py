"""The axial fetal head task."""
