"""Tables, figures and HTML pages, made from plain data."""
