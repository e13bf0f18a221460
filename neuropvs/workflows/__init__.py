"""One short function per analysis: the only code that joins files to statistics."""
