"""What the report says and shows of each analysis."""
