"""All-pairs Smith-Waterman-Gotoh distances."""
