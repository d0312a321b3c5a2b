"""Byzantine clients. They lie about their update or train on false labels, but their clock and buffers are honest."""
