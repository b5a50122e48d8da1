/* Included in every file of the sanitized build. The launch programs start with an empty
 * environment, and the agent has no stderr, so the place for reports is compiled in. */

__attribute__((weak)) const char *__asan_default_options(void);
__attribute__((weak)) const char *__ubsan_default_options(void);
__attribute__((weak)) const char *__lsan_default_suppressions(void);

const char *__asan_default_options(void)
{
    return "log_path=" SANITIZER_REPORTS
           "/report:log_exe_name=1:handle_abort=1:print_suppressions=0";
}

/* Beside ASan, GCC's UBSan ignores log_path. It aborts instead, which ASan reports. */
const char *__ubsan_default_options(void)
{
    return "log_path=" SANITIZER_REPORTS "/report:log_exe_name=1:abort_on_error=1";
}

/* libpmix does not free all that is its own when it is finalized. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix.so";
}
