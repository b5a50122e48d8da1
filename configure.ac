AC_PREREQ([2.69])
AC_INIT([gcoll], [0.3.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_SRCDIR([include/gcoll.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
AC_ARG_VAR([PYTHON], [a Python with pytest, for the system tests])
AC_PATH_PROG([PYTHON], [python3])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AC_ARG_ENABLE([launch],
    [AS_HELP_STRING([--disable-launch], [build only libgcoll, for a container image])])
AC_ARG_WITH([slurm],
    [AS_HELP_STRING([--with-slurm=PREFIX], [where Slurm is; --without-slurm omits the plugin])])
AC_ARG_WITH([pmix],
    [AS_HELP_STRING([--without-pmix], [omit gcoll-pmix; every step then uses the direct exchange])])

AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers=LIST], [for tests: build all but the plugin with these])],
    [SANITIZE_CFLAGS="-fsanitize=$enableval -fno-sanitize-recover=all -fno-omit-frame-pointer"],
    [HARDEN_CPPFLAGS="-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"])
AC_SUBST([SANITIZE_CFLAGS])
AC_SUBST([HARDEN_CPPFLAGS])

# GCOLL_TRY_FLAGS(VARIABLE, FLAGS) sets it to FLAGS if the compiler takes them without a warning.
AC_DEFUN([GCOLL_TRY_FLAGS], [
    AC_MSG_CHECKING([whether $CC takes $2])
    saved_CFLAGS=$CFLAGS
    CFLAGS="$CFLAGS -Werror $2"
    AC_LINK_IFELSE([AC_LANG_PROGRAM()], [$1="$2"; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
    CFLAGS=$saved_CFLAGS
    AC_SUBST([$1])
])
GCOLL_TRY_FLAGS([VECTOR_CFLAGS], [-fvect-cost-model=dynamic])
inline_limits="--param=max-inline-insns-auto=80 --param=max-inline-insns-single=200"
GCOLL_TRY_FLAGS([LTO_CFLAGS], [-flto -flto-partition=one -finline-functions $inline_limits])

AM_CONDITIONAL([WERROR], [test "x$enable_werror" = xyes])
AM_CONDITIONAL([X86_64], [test "x$host_cpu" = xx86_64])
AS_IF([test "x$enable_launch" = xno], [with_slurm=no], [
    PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.1])
    PKG_CHECK_MODULES([SODIUM], [libsodium])
    PKG_CHECK_MODULES([MNL], [libmnl])
    PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13])
    PKG_CHECK_MODULES([INIH], [inih])
    PKG_CHECK_MODULES([ELF], [libelf libdw])
    PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([make check needs cmocka])])
])
AM_CONDITIONAL([LAUNCH], [test "x$enable_launch" != xno])

AS_IF([test "x$with_slurm" != xno], [
    AS_CASE([$with_slurm], [/*], [SLURM_CFLAGS="-I$with_slurm/include"])
    saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $SLURM_CFLAGS"
    AC_CHECK_HEADER([slurm/spank.h], [],
        [AC_MSG_ERROR([install Slurm's headers, or give --with-slurm=PREFIX or --without-slurm])])
    CPPFLAGS=$saved_CPPFLAGS
], [with_pmix=no])
AC_SUBST([SLURM_CFLAGS])
AM_CONDITIONAL([SLURM], [test "x$with_slurm" != xno])

AS_CASE([$with_pmix],
    [no], [AC_DEFINE([WITHOUT_PMIX])],
    [yes | ""], [PKG_CHECK_MODULES([PMIX], [pmix >= 3], [],
        [AC_MSG_ERROR([install PMIx 3 or later, set PKG_CONFIG_PATH, or give --without-pmix])])],
    [AC_MSG_ERROR([--with-pmix takes no prefix: add PMIx's lib/pkgconfig to PKG_CONFIG_PATH])])
AM_CONDITIONAL([PMIX], [test "x$with_pmix" != xno])

m4_include([runtime/transport/rdma/fabric.m4])
m4_include([runtime/gpu/driver/gpu.m4])
m4_include([runtime/python/python.m4])
m4_include([etc/packaging.m4])

AC_CONFIG_FILES([Makefile etc/gcoll.pc])
AC_OUTPUT
