#include "base/jwt.h"
#include "proxy/task/echo_mask.h"
#include "proxy/task/task_secrets.h"
#include "proxy/task/task_tokens.h"
#include "proxy/task/task_transfer.h"
#include "tests/unit/check.h"
#include "tests/unit/task/policies.h"

#define POLICY                                                                                               \
    "task_id: t\ncredentials: [{name: KEY, from: {env: KEY}, hosts: [a.test], placeholder: stand-in}]\n"

static const char *const values[] = { "fixed-value-0123456789" };

struct world {
    struct shared_limits limits;
    struct compiled_policy *compiled;
    struct token_order order;
};

static void world_open(struct world *world)
{
    world->compiled = compiled_policy_of(POLICY, values);
    world->order = (struct token_order){ NULL, world->compiled, world->compiled->credentials };
    CHECK_OK(task_new(world->compiled, &world->limits, &(struct task_record){ 0 }, &world->order.task));
}

static void world_close(struct world *world)
{
    task_release(world->order.task);
    compiled_policy_release(world->compiled);
}

static bool is_masked(struct task *task, const char *value)
{
    uint8_t text[64];
    memcpy(text, value, strlen(value) + 1);
    const struct compiled_policy *compiled = task_pin(task);
    mask_apply(compiled->mask, text, strlen(value), true);
    compiled_policy_release(compiled);
    return text[0] == '*';
}

TEST(the_latest_secrets_of_each_name_outlive_a_reload)
{
    static const char *const added[] = { "alpha-7f3c9e1b5d", "bravo-2a8d4f6c0e", "carol-9b1e7a3f5c" };
    CLEANUP(world_close) struct world world = { 0 };
    world_open(&world);
    struct task *task = world.order.task;
    CHECK_OK(task_add_secret(task, &(struct runtime_secret){ "other", S("other-5e9a1c7d3b") }, 1));
    for (size_t i = 0; i < COUNT_OF(added); i++)
        CHECK_OK(task_add_secret(task, &(struct runtime_secret){ "token", slice_of(added[i]) }, 2));
    CHECK_OK(task_set_compiled_policy(task, world.compiled));
    CHECK(!is_masked(task, added[0]) && is_masked(task, added[1]) && is_masked(task, added[2]));
    CHECK(is_masked(task, "other-5e9a1c7d3b") && is_masked(task, values[0]));
}

static struct digest digest_of(uint64_t number)
{
    return hash_sha256(slice_at(&number, sizeof number));
}

TEST(no_flood_and_no_take_over_makes_a_task_forget_a_secret_that_it_sent)
{
    enum {
        SENT = 50000
    };
    static struct tally_table tallies;
    static atomic_bool taken_slots[TALLY_SLOTS];
    CLEANUP(world_close) struct world world = { { .tallies = &tallies, .taken_slots = taken_slots } };
    CLEANUP(world_close) struct world next = { { .tallies = &tallies, .taken_slots = taken_slots } };
    world_open(&world);
    world_open(&next);
    CHECK_OK(task_share(world.order.task));
    for (uint64_t i = 0; i < SENT; i++) {
        struct digest secret = digest_of(i);
        task_note_sent(world.order.task, &secret);
    }
    json_t *exported = json_object();
    CHECK_OK(task_export(world.order.task, 1, exported));
    CHECK_OK(task_adopt(next.order.task, exported, 0, 1));
    CHECK_OK(task_import(next.order.task, exported, 0, 1));
    json_decref(exported);
    size_t mistaken = 0;
    for (uint64_t i = 0; i < SENT; i++) {
        struct digest secret = digest_of(i), other = digest_of(SENT + i);
        CHECK(task_has_sent(world.order.task, &secret) && task_has_sent(next.order.task, &secret));
        mistaken += task_has_sent(next.order.task, &other);
    }
    CHECK(mistaken < 5);
}

TEST(only_the_signature_of_a_jwt_is_secret)
{
#define SIGNATURE "0123456789abcdefghijklmnopqrstuvwxyz"
    CHECK_TEXT(token_secret_part(S("eyJh.eyJi." SIGNATURE)), SIGNATURE);
    CHECK_TEXT(token_secret_part(S("app_12_eyJh.eyJi." SIGNATURE)), SIGNATURE);
    CHECK_TEXT(token_secret_part(S("eyJh.eyJi.short")), "eyJh.eyJi.short");
    CHECK_TEXT(token_secret_part(S("a.b." SIGNATURE "....")), "a.b." SIGNATURE);
}

static struct token_lookup find(const struct token_order *order, uint64_t now)
{
    struct token_lookup lookup;
    CHECK_OK(task_token_find(order, now, &lookup));
    token_release(lookup.token); /* the cache still has it */
    return lookup;
}

static struct minted_token *deliver(const struct token_order *order, uint64_t refresh_at,
                                    uint64_t usable_until)
{
    struct minted_token *token;
    CHECK_OK(token_new(&token));
    token->refresh_at = refresh_at;
    token->usable_until = usable_until;
    task_token_arrived(order, token);
    token_release(token);
    return token;
}

TEST(one_caller_fetches_and_an_old_token_serves_while_it_is_refreshed)
{
    CLEANUP(world_close) struct world world = { 0 };
    world_open(&world);
    struct token_order *order = &world.order, write = world.order;
    write.is_write = true;
    CHECK(find(order, 0).must_fetch && !find(order, 0).must_fetch && !find(order, 0).has_failed);
    const struct minted_token *token = deliver(order, 750, 1000);
    CHECK(find(order, 749).token == token && !find(order, 749).must_fetch && !find(&write, 749).token);
    CHECK(find(order, 750).must_fetch && find(order, 751).token == token && !find(order, 751).must_fetch);
    task_token_failed(order, "down", 800);
    CHECK(find(order, 999).token == token && !find(order, 1000).token && find(order, 1000).has_failed);
}

TEST(failures_and_rejections_back_off)
{
    static const uint64_t seconds[] = { 1, 2, 4, 8, 16, 30, 30 };
    CLEANUP(world_close) struct world world = { 0 };
    world_open(&world);
    struct token_order *order = &world.order;
    uint64_t now = 5;
    for (size_t i = 0; i < COUNT_OF(seconds); now += 1000 * seconds[i++]) {
        CHECK(find(order, now).must_fetch);
        task_token_failed(order, "down", now);
        struct token_lookup early = find(order, now + 1000 * seconds[i] - 1);
        CHECK(early.has_failed && strcmp(early.failure, "down") == 0);
    }
    CHECK(find(order, now).must_fetch);
    task_token_rejected(order->task, deliver(order, UINT64_MAX, UINT64_MAX), now);
    CHECK(find(order, now).must_fetch);
    task_token_rejected(order->task, deliver(order, UINT64_MAX, UINT64_MAX), now + 999);
    CHECK(find(order, now + 999).token);
}
