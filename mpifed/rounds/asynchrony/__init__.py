"""Training in asynchronous rounds, where a client may come twice and jobs in flight can be trained ahead."""
