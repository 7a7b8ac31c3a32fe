/* Has the private keys of a minted credential checked, without keeping any in this process. */
#pragma once
#include "proxy/store/loader/policy_loader.h"

/* Leaves a Google key file's public members as that source's secret. */
MUST_USE result keys_load(struct compiled_policy *compiled, struct credential *credential,
                          const struct compiled_policy_options *options, struct problem *problem);
