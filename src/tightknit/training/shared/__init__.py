"""What all the members of an ensemble share, such as the encoded rows and the constant baseline."""
