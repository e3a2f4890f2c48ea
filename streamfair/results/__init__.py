"""The figures of a whole service or of a range of its history, and what may be shown of them."""
