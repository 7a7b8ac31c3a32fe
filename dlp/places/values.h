/* Judges a value whose place says that it may be a credential. */
#pragma once
#include "base/ascii.h"

#define PASSWORD_MIN_BYTES 8
#define TOKEN_MIN_BYTES 12

/* Whether `value` stands for one that is kept elsewhere: $NAME, ${NAME}, {{ name }}, $(command), <name>. */
bool value_is_reference(slice value);

/* Whether `value` was generated, and is no example, template, hash, path or piece of code. Base64 of text is
 * judged by that text. A token must be longer than a password, and may hold fewer signs. */
bool value_is_password(slice value);
bool value_is_token(slice value);

/* Whether `value` is what a person picks under rules for strong passwords: long, with capitals and digits. */
bool value_is_chosen(slice value);

/* Whether `value` holds a word that people type in place of a secret, even as in P@ssw0rd. */
bool value_is_made_up(slice value);

/* Whether no one could guess `value` from its hash. */
bool value_is_unguessable(slice value);

/* The user and password at the start of what follows "://", or nothing. People leave @, # and / in a password
 * unescaped. */
slice value_login(slice url);

bool value_is_hex(slice value);
