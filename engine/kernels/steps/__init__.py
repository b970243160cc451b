"""The kernels that a program is made of. Each takes a worker and a record of arguments."""
