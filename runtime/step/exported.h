/* The record of what gcoll set in a task's environment, so that a step started from that task does
 * not take it for the user's wish. */
#pragma once

/* NAME=VALUE items, with spaces between. */
#define EXPORTED_VARIABLE "GCOLL_EXPORTED"

/* Unsets, in this process, each recorded variable that still has its recorded value. */
void exported_forget(void);
