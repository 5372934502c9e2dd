/*
 * Workload identity federation: a token from another identity provider (the subject token) is
 * exchanged for one of Google's.
 */
#ifndef RIVET_NET_GOOGLE_FEDERATION_H
#define RIVET_NET_GOOGLE_FEDERATION_H

#include "net/json.h"

typedef struct GoogleFederation GoogleFederation;

/* Reads an "external_account" file. Uses no network, and opens no file. */
extern GoogleFederation *google_federation_parse(const json_t *file, const char *origin);

/* Refuses the current user unless it may name the files and URLs in it. */
extern void google_federation_require_rights(const GoogleFederation *federation);

/*
 * Gets the subject token anew, and returns the reply to its exchange. `early` is TokenFetch's: the
 * result is then NULL if there is no subject token just now.
 */
extern HttpReply *google_federation_exchange(const GoogleFederation *federation,
											 const Server *server, bool early);

#endif
