# GPU support. Each vendor's module is built if its headers and a compiler for its GPUs are found.
# Neither module links a vendor's library, and NCCL and RCCL are not needed at all.

AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=PREFIX], [where CUDA is; --without-cuda omits its module])])
AC_ARG_WITH([hip],
    [AS_HELP_STRING([--with-hip=PREFIX], [where ROCm is; --without-hip omits its module])])
AC_ARG_VAR([CUDA_ARCHS], [NVIDIA GPUs to compile for, as in "80 90"; any other gets PTX])
AC_ARG_VAR([HIP_ARCHS], [AMD GPUs to compile for, as in "gfx90a gfx942"])
AC_ARG_VAR([HIP_CLANG], [a clang that compiles for AMD GPUs])

# A cross build would find the build machine's headers.
AS_IF([test "x$cross_compiling" = xyes], [: "${with_cuda=no}" "${with_hip=no}"])

# GCOLL_TRY_HEADER(HEADER, FLAGS, IF-MISSING)
AC_DEFUN([GCOLL_TRY_HEADER], [
    saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $2"
    AC_CHECK_HEADER([$1], [], [$3], [AC_INCLUDES_DEFAULT])
    CPPFLAGS=$saved_CPPFLAGS
])

have_cuda=no
AS_IF([test "x$with_cuda" != xno], [
    AS_CASE([$with_cuda], [/*], [nvcc_path=$with_cuda/bin], [nvcc_path=$PATH:/usr/local/cuda/bin])
    AC_PATH_PROG([NVCC], [nvcc], [], [$nvcc_path])
    AS_IF([test -n "$NVCC"], [
        have_cuda=yes
        cuda_include=$(dirname "$(readlink -f "$NVCC")")/../include
        AS_IF([test -f "$cuda_include/cuda.h" && ! test "$cuda_include" -ef /usr/include],
            [CUDA_CPPFLAGS="-isystem $cuda_include"])
        GCOLL_TRY_HEADER([cuda.h], [$CUDA_CPPFLAGS], [have_cuda=no])
        oldest=$($NVCC --list-gpu-arch | sed 's/compute_//' | sort -n | head -n 1)
        NVCC_TARGETS="-gencode arch=compute_$oldest,code=compute_$oldest"
        usual=$($NVCC --list-gpu-arch | sed 's/compute_//' | grep -x -e 80 -e 90 -e 100 -e 120)
        for arch in ${CUDA_ARCHS-$usual}; do
            NVCC_TARGETS="$NVCC_TARGETS -gencode arch=compute_$arch,code=sm_$arch"
        done
    ])
    AS_IF([test -n "$with_cuda" && test $have_cuda = no],
        [AC_MSG_ERROR([--with-cuda needs nvcc and cuda.h; give the toolkit's PREFIX])])
])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([NVCC_TARGETS])
AM_CONDITIONAL([CUDA], [test $have_cuda = yes])

have_hip=no
AS_IF([test "x$with_hip" != xno], [
    AS_CASE([$with_hip], [/*], [rocm=$with_hip], [rocm=/opt/rocm])
    HIP_CPPFLAGS=-D__HIP_PLATFORM_AMD__
    AS_IF([test -d "$rocm/include/hip" && test "$rocm" != /usr],
        [HIP_CPPFLAGS="$HIP_CPPFLAGS -isystem $rocm/include"])
    AC_PATH_PROGS([HIP_CLANG], [amdclang clang], [], [$rocm/bin:$rocm/llvm/bin:$PATH])
    GCOLL_TRY_HEADER([hip/hip_runtime_api.h], [$HIP_CPPFLAGS], [HIP_CLANG=])
    HIP_FLAGS="-x hip --cuda-device-only -nogpuinc -nogpulib"
    echo '__attribute__((global)) void kernel() {}' >conftest.hip
    for arch in ${HIP_ARCHS-gfx908 gfx90a gfx942 gfx950}; do
        test -n "$HIP_CLANG" || break
        AC_MSG_CHECKING([whether $HIP_CLANG compiles for $arch])
        AS_IF([$HIP_CLANG $HIP_FLAGS --offload-arch=$arch -c conftest.hip -o conftest.out 2>&AS_MESSAGE_LOG_FD],
            [AC_MSG_RESULT([yes]); have_hip=yes; HIP_TARGETS="$HIP_TARGETS --offload-arch=$arch"],
            [AC_MSG_RESULT([no])
             AS_IF([test -n "$HIP_ARCHS"],
                [AC_MSG_ERROR([$HIP_CLANG cannot compile for $arch; set HIP_CLANG to ROCm's])])])
    done
    rm -f conftest.hip conftest.out
    AS_IF([test -n "$with_hip" && test $have_hip = no],
        [AC_MSG_ERROR([--with-hip needs HIP's headers, clang and lld; give ROCm's PREFIX])])
])
AC_SUBST([HIP_CPPFLAGS])
AC_SUBST([HIP_FLAGS])
AC_SUBST([HIP_TARGETS])
AM_CONDITIONAL([HIP], [test $have_hip = yes])
AM_CONDITIONAL([GPU], [test $have_cuda = yes || test $have_hip = yes])
AC_MSG_NOTICE([GPU modules: CUDA $have_cuda, HIP $have_hip])
