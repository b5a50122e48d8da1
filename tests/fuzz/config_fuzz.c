/* gcoll.conf and the tuning table. Every input is read as both. */
#include "algo/algorithm.h"
#include "config/site.h"
#include "config/tuning_file.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    static const char tuning[] =
        "{\"format\": 1, \"rules\": [{\"collective\": \"allreduce\", \"algorithm\": \"ring\", "
        "\"nodes\": 4, \"ranks_per_node\": 8, \"rails\": 2, \"max_bytes\": 65536}]}";

    seed_texts((const char *[]){
        "# The site's defaults.\nbind = cores\nrails = ^eth0 ; not for data\ntimeout: 2m\n",
        "\xef\xbb\xbf[gcoll]\r\n  Mesh = \"dp=*,tp=4\"\r\nGCOLL_ALGORITHM=ring # why\r\n",
        "tuning = tuning.json\ndefault = on\nreport =\n", "export GCOLL_BIND=core\npeer_timout=1\n",
        ("{\"Format\": \"1\", \"RULES\": [{\"Collective\": \"Reduce-Scatter\", \"algorithm\": "
         "\"RING\", "
         "\"nodes\": 4.0, \"ranks-per-node\": \"8\", \"rails\": 0, \"max_bytes\": null, "
         "\"comment\": 1}]}"),
        tuning, NULL });
}

static bool site_file_read(const char *path)
{
    FILE *file = fopen(path, "re");
    struct settings settings;
    struct error error = { "" };

    assert(file);
    settings_init(&settings);
    bool valid = site_file_apply(&settings, file, "gcoll.conf", &error) == 0;

    assert(valid || strncmp(error.text, "gcoll.conf:", 11) == 0);
    fclose(file);
    return valid;
}

static bool tuning_read(const char *path)
{
    struct tuning tuning;
    struct error error;
    bool valid = tuning_load(path, &tuning, &error) == 0;

    for (uint32_t i = 0; i < tuning.count; i++)
        rule_names_check(i + 1, tuning.rules[i].collective, tuning.rules[i].algorithm, &error);
    free(tuning.rules);
    return valid;
}

bool fuzz_input(void *data, size_t size)
{
    const char *path = file_of(data, size);
    bool is_site_file = site_file_read(path);

    return tuning_read(path) || is_site_file;
}
