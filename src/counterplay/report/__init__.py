"""The HTML report and its figures, made from run folders alone."""
