/* Switches stacks, and tells the sanitizers so. swapcontext() would draw a warning from ASan. */
#include "tests/engine/fiber.h"

#include <stdlib.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

enum {
    STACK_BYTES = 96 << 10
};

struct fiber {
    ucontext_t registers;
    void (*run)(void *argument);
    void *argument;
    bool ended;
    const void *stack;
    size_t stack_bytes;
    void *sanitizer; /* its record of this fiber */
};

static struct fiber scheduler, *running;

static void switch_finish(struct fiber *own)
{
#ifdef __SANITIZE_ADDRESS__
    if (own == &scheduler)
        __sanitizer_finish_switch_fiber(own->sanitizer, NULL, NULL);
    else
        __sanitizer_finish_switch_fiber(own->sanitizer, &scheduler.stack, &scheduler.stack_bytes);
#else
    (void)own;
#endif
}

static void fiber_switch(struct fiber *from, struct fiber *to)
{
    volatile bool back = false;

    getcontext(&from->registers);
    if (!back) {
        back = true;
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_start_switch_fiber(from->ended ? NULL : &from->sanitizer, to->stack,
                                       to->stack_bytes);
#endif
#ifdef __SANITIZE_THREAD__
        from->sanitizer = __tsan_get_current_fiber();
        __tsan_switch_to_fiber(to->sanitizer, 0);
#endif
        setcontext(&to->registers);
    }
    switch_finish(from);
}

static void fiber_main(void)
{
    switch_finish(running);
    running->run(running->argument);
    running->ended = true;
    fiber_pause();
}

struct fiber *fiber_create(void (*run)(void *argument), void *argument)
{
    struct fiber *volatile fiber = calloc(1, sizeof(*fiber));

    if (!fiber || getcontext(&fiber->registers) < 0)
        abort();
    if (!(fiber->stack = fiber->registers.uc_stack.ss_sp = malloc(STACK_BYTES)))
        abort();
    fiber->stack_bytes = fiber->registers.uc_stack.ss_size = STACK_BYTES;
    fiber->run = run;
    fiber->argument = argument;
    makecontext(&fiber->registers, fiber_main, 0);
#ifdef __SANITIZE_THREAD__
    fiber->sanitizer = __tsan_create_fiber(0);
#endif
    return fiber;
}

void fiber_destroy(struct fiber *fiber)
{
#ifdef __SANITIZE_THREAD__
    __tsan_destroy_fiber(fiber->sanitizer);
#endif
    free((void *)fiber->stack);
    free(fiber);
}

bool fiber_resume(struct fiber *fiber)
{
    fiber_switch(&scheduler, running = fiber);
    return !fiber->ended;
}

void fiber_pause(void)
{
    fiber_switch(running, &scheduler);
}
