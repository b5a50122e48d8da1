/* Runs one of Slurm's commands with a time limit, and captures its output. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/status/status.h"
#include "util/clock.h"

enum {
    LAST_WORDS_MS = 2000
};

/* Slurm's variables from a job in which the command is typed would shape the new step. */
static void slurm_variables_forget(void)
{
    static const char *const kept[] = { "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT" };

    for (char **entry = environ; *entry;) {
        char *name = strndup(*entry, strcspn(*entry, "="));
        const char *before = *entry;
        bool drops = name && (!strncmp(name, "SLURM_", 6) || !strncmp(name, "SRUN_", 5) ||
                              !strncmp(name, "SQUEUE_", 7) || !strncmp(name, "_SLURM_", 7));

        for (size_t i = 0; drops && i < sizeof(kept) / sizeof(kept[0]); i++)
            drops = strcmp(name, kept[i]) != 0;
        if (drops)
            unsetenv(name);
        free(name);
        entry += *entry == before;
    }
}

static bool output_gather(int fd, FILE *output, int64_t deadline_ms)
{
    struct pollfd readable = { .fd = fd, .events = POLLIN };
    char chunk[1 << 16];
    ssize_t bytes = 1;

    while (bytes > 0 && poll(&readable, 1, clock_ms_until(deadline_ms)) > 0)
        if ((bytes = read(fd, chunk, sizeof(chunk))) > 0)
            fwrite(chunk, 1, bytes, output);
    return bytes <= 0;
}

char *status_command_output(const char *const *words, int timeout_seconds, bool *succeeded)
{
    posix_spawn_file_actions_t actions;
    char *text = NULL;
    size_t size;
    int ends[2], status = 0;
    pid_t pid;
    FILE *output = open_memstream(&text, &size);

    if (!output || pipe2(ends, O_CLOEXEC) < 0)
        cli_fail(EXIT_FAILURE, "cannot run %s: %s", words[0], strerror(errno));
    slurm_variables_forget();
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int failure = posix_spawnp(&pid, words[0], &actions, NULL, (char **)words, environ);

    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        fclose(output);
        free(text);
        return NULL;
    }
    if (!output_gather(ends[0], output, clock_ms() + timeout_seconds * 1000L)) {
        fprintf(stderr,
                "gcoll: %s has not finished in %d s; `gcoll status` waits longer with --timeout\n",
                words[0], timeout_seconds);
        kill(pid, SIGTERM);
        if (!output_gather(ends[0], output, clock_ms() + LAST_WORDS_MS))
            kill(pid, SIGKILL);
    }
    waitpid(pid, &status, 0);
    close(ends[0]);
    fclose(output);
    *succeeded = status == 0;
    return text;
}
