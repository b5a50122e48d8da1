# The manual pages, the Fortran module and the packages.
