#include "proxy/cli/flags/config.h"

#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/read/reader.h"

#include <jansson.h>
#include <libgen.h>

#define CONFIG_MAX_BYTES MIB

static const char *flag_key(const struct flag *flag)
{
    return flag->key ? flag->key : flag->name;
}

static const struct flag *find_flag(const struct command *command, const char *name)
{
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        if (strcmp(flag_key(flag), name) == 0 && strcmp(name, "config") != 0)
            return flag;
    return NULL;
}

static result refuse_unknown(struct reader *reader, const struct node *node, const char *name)
{
    CLEANUP(buf_free) struct buf names = { 0 };
    for (const struct command *const *command = commands; *command; command++) {
        if (find_flag(*command, name))
            return OK;
        for (const struct flag *flag = (*command)->flags; flag && flag->name; flag++)
            TRY(buf_format(&names, "%s ", flag_key(flag)));
    }
    slice nearest = nearest_word(slice_of(name), buf_slice(&names));
    struct place place = reader_key_place(reader, node);
    if (strcmp(name, "task-id") == 0 || strcmp(name, "egress") == 0)
        return place_fail(place, reader->problem, "this is a policy; give it to --policy");
    if (nearest.len == 0 || strcmp(name, "config") == 0)
        return place_fail(place, reader->problem, "unknown key \"%.60s\"; the keys are the flags' names",
                          node->key);
    return place_fail(place, reader->problem, "unknown key \"%.60s\"; did you mean \"%.*s\"?", node->key,
                      SLICE_ARGS(nearest));
}

/* `allow` may hold rules as a policy writes them, which --allow takes as one line. */
static result read_flag_value(struct reader *reader, const struct node *node, const char **out)
{
    if (node->kind != NODE_MAP || strcmp(node->key, "allow") != 0)
        return read_text(reader, node, out);
    json_t *rule = node_to_json(node);
    size_t size = json_dumpb(rule, NULL, 0, 0);
    char *text = ARENA_NEW(reader->arena, char, size + 1);
    bool written = text && json_dumpb(rule, text, size, 0) > 0;
    json_decref(rule);
    *out = text;
    return written ? OK : FAIL(ERR_MEMORY);
}

static result add_values(struct reader *reader, const struct node *node, const struct flag *flag,
                         struct args *args)
{
    struct texts values = { 0 };
    bool on = false;
    if (!flag->value) {
        TRY(read_switch(reader, node, &on));
        return on ? args_add(args, flag->name, "") : OK;
    }
    bool names_file = strncmp(flag->value, "FILE", 4) == 0 || strncmp(flag->value, "DIR", 3) == 0 ||
                      strcmp(flag->name, "mount") == 0;
    TRY(read_sequence(reader, node,
                      names_file && !slice_equal(node->text, S("-")) ? read_file_name : read_flag_value,
                      &values));
    if (!flag->repeats && values.count != 1)
        return READ_FAIL(reader, node, "%s takes one value", flag->name);
    for (size_t i = 0; i < values.count; i++)
        TRY(args_add(args, flag->name, values.items[i]));
    return OK;
}

static bool has_policy(const struct args *args)
{
    return args_has(args, "policy") || args_has(args, "allow");
}

/* `given` holds only the command line's settings. Its policy, from --policy or --allow, replaces the
 * file's. */
static bool is_overridden(const struct args *given, const char *name)
{
    return strcmp(name, "policy") == 0 || strcmp(name, "allow") == 0 ? has_policy(given)
                                                                     : args_has(given, name);
}

/* An empty list looks like "no egress", but would select the built-in policy. */
static result refuse_empty_policy(struct reader *reader, const struct node *root, const struct args *given,
                                  const struct args *added)
{
    const struct node *list = node_get(root, "allow") ? node_get(root, "allow") : node_get(root, "policy");
    if (!list || list->kind != NODE_LIST || list->count > 0 || !find_flag(given->command, list->key) ||
        has_policy(given) || has_policy(added))
        return OK;
    return READ_FAIL(
        reader, list,
        "%s is empty; remove it for the built-in policy, or for no egress give a policy that has "
        "only a task_id",
        list->key);
}

static result read_config(struct reader *reader, const struct node *root, struct args *args)
{
    struct args added = { .command = args->command };
    result outcome = node_is_null(root) ? OK : read_map(reader, root);
    for (size_t i = 0; !failed(outcome) && i < root->count; i++) {
        char name[64];
        size_t len = size_min(strlen(root->items[i].key), sizeof name - 1);
        for (size_t j = 0; j < len; j++)
            name[j] = root->items[i].key[j] == '_' ? '-' : root->items[i].key[j];
        name[len] = '\0';
        const struct flag *flag = find_flag(args->command, name);
        if (!flag)
            outcome = refuse_unknown(reader, &root->items[i], name);
        else if (args_has(&added, flag->name))
            outcome = READ_FAIL(reader, &root->items[i], "repeated key \"%s\"", name);
        else if (!is_overridden(args, flag->name))
            outcome = add_values(reader, &root->items[i], flag, &added);
    }
    if (!failed(outcome))
        outcome = refuse_empty_policy(reader, root, args, &added);
    for (const struct setting *setting = added.settings; setting && !failed(outcome); setting = setting->next)
        outcome = args_add(args, setting->name, setting->value);
    arena_free(&added.arena);
    return outcome;
}

static result load_config(const char *path, struct args *args, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct node *root = NULL;
    char absolute[PATH_MAX];
    TRY(file_read(path, CONFIG_MAX_BYTES, &text, problem));
    if (slice_trim(buf_slice(&text)).len ==
        0) /* a failed save leaves an empty file, which would drop the baseline */
        return problem_set(problem, ERR_INVALID, "%s: the file is empty; write {} if that is meant", path);
    TRY(path_make_absolute(path, absolute, problem));
    TRY(document_parse(buf_slice(&text), path, &args->arena, &root, problem));
    return read_config(&(struct reader){ path, dirname(absolute), 0, &args->arena, problem }, root, args);
}

result config_apply(struct args *args)
{
    struct problem problem = { "out of memory" };
    const char *path = args_value(args, "config");
    result outcome = path ? load_config(path, args, &problem) : OK;
    if (failed(outcome))
        complain("%s", problem.text);
    return outcome;
}
