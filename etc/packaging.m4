# What packages need of the build.

# The loader finds a library under /usr by itself.
AS_IF([test "x$prefix" != x/usr], [PROGRAM_RPATH='-Wl,-rpath,${libdir}'])
AC_SUBST([PROGRAM_RPATH])
AM_CONDITIONAL([MODULEFILE], [test "x$prefix" != x/usr])

AC_SUBST([LAZY_BINDING], [-Wl,-z,lazy])
