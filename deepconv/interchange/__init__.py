"""The formats of other libraries. Everything here works on functions, nets and arrays."""
