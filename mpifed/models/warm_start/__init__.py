"""`model.init`: starting from saved weights, with the data arranged as it was when they were trained."""
