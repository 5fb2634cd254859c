"""The jobs on text: word count, string match and reverse index."""
