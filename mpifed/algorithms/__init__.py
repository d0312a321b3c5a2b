"""The mathematics of the clients' training and of the server's step. It knows no rank and no file."""
