"""One module per dialect, with one declaration per op."""
