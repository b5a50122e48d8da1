# The RDMA transports. Each is built if its library is there, unless --with or --without decides.
AC_DEFUN([GCOLL_FABRIC_MODULE], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [require the transport over $3, or omit it])])
    have_$1=no
    AS_IF([test "x$with_$1" != xno], [
        PKG_CHECK_MODULES([$2], [$3], [have_$1=yes], [have_$1=no])
        # A cross build may be shown the build machine's libraries.
        saved_LIBS=$LIBS
        LIBS="$$2_LIBS $LIBS"
        AS_IF([test $have_$1 = yes], [AC_CHECK_FUNC([$4], [], [have_$1=no])])
        LIBS=$saved_LIBS
    ])
    AS_IF([test "x$with_$1$have_$1" = xyesno],
        [AC_MSG_ERROR([--with-$1 needs $3: install it, or set PKG_CONFIG_PATH])])
    AS_IF([test "x$with_$1$have_$1" = xno], [AC_MSG_WARN([no $3, so the $1 transport is left out])])
    AM_CONDITIONAL([$2], [test $have_$1 = yes])
])
GCOLL_FABRIC_MODULE([verbs], [VERBS], [libibverbs], [ibv_is_fork_initialized])
GCOLL_FABRIC_MODULE([ofi], [OFI], [libfabric >= 1.11], [fi_getinfo])
