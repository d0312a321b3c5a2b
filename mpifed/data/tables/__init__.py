"""Tables with one row a sample, whatever their format: their files, the roles of their columns, and the encoding."""
