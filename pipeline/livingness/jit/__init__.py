"""Just-in-time compilation with Numba. Importing a module that defines a kernel imports Numba."""

from livingness.interrupts import defer_interrupts

with defer_interrupts():  # An interrupted import of Numba cannot be retried in the same process.
    import numba  # noqa: F401
