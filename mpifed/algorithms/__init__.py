"""The mathematics. It knows no rank, model or file."""
