#include "tests/fuzz/secrets.h"

wrapper *const secrets_layers[] = {
    wrap_gzip,       wrap_zlib,         wrap_zstd,    wrap_xz,         wrap_bzip2,           wrap_tar,
    wrap_zip,        wrap_zip_stored,   wrap_hex,     wrap_multipart,  wrap_git_pack,        wrap_base64,
    wrap_base64_url, wrap_base64_lines, wrap_base32,  wrap_percent,    wrap_base64_indented, wrap_json,
    wrap_form,       wrap_utf16le,      wrap_utf16be, wrap_zero_width,
};
const size_t secrets_layer_count = COUNT_OF(secrets_layers);

struct scan_options secrets_options(enum scan_mode mode)
{
    static struct patterns *patterns;
    if (!patterns) {
        CHECK_OK(patterns_new(&patterns));
        CHECK_OK(patterns_add(patterns, &(struct team_pattern){ "needle", NEEDLE_REGEX }, NULL));
        CHECK_OK(patterns_add_canary(patterns, "canary", S(CANARY), false, NULL));
        CHECK_OK(patterns_seal(patterns));
    }
    return (struct scan_options){ patterns, mode, .decoded_limit = 256 * KIB };
}

static bool costs_too_much(const struct trial *trial)
{
    return trial_ran_out_of_work(trial) || strstr(trial->cause.text, "limits.decoded_bytes");
}

bool secrets_cost_too_much(const struct trial *whole, const struct trial *small_blocks)
{
    return costs_too_much(whole) || costs_too_much(small_blocks);
}
