"""Relations across models: offers, SAAS applications, and the copying of each side's data to the other."""
