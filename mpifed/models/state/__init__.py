"""What a module holds beside its trainable parameters: frozen parameters, plain attributes and extra state."""
