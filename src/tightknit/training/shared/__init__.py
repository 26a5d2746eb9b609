"""What all the members of an ensemble share: the encoded rows, and what follows from them."""
