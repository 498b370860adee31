"""What an accelerator runs in place of the plain definitions."""
