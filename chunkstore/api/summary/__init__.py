"""What a dataset or a view holds, for people to look at: in a terminal, a page or a notebook."""
