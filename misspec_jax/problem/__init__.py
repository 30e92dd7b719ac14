"""What users write, checked and lowered to choosers."""
