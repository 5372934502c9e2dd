/* Google credentials, from the current user's mapping for a server. */
#ifndef RIVET_NET_GOOGLE_AUTH_H
#define RIVET_NET_GOOGLE_AUTH_H

#include "nodes/pg_list.h"

#include "base/server.h"
#include "net/token.h"

/*
 * Checks a user mapping's options (a list of DefElem), unknown ones included, and that the current
 * user may set them. No error shows a value that could be secret, or logs the statement.
 */
extern void google_auth_validate(List *options);

/*
 * Tokens for every Google API, or NULL for auth 'none'. Uses no network. The mapping is read again
 * at each renewal, so the server must live as long as the result.
 */
extern TokenSource *google_auth_tokens(Server *server);

#endif
