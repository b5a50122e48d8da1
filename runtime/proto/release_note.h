/* An ELF note that holds the release. The plugin and each helper carry it, so that `gcoll doctor`
 * can tell their releases without running them. It survives stripping. */
#pragma once

#define RELEASE_NOTE_OWNER "gcoll"

enum {
    RELEASE_NOTE_TYPE = 0x6763 /* tools read small numbers as those of other owners */
};
