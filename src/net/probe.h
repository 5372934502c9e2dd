/*
 * For rivet_check(): whether a server's services answer, and its credentials give a token. Each
 * reports a finding once for a server, and returns whether it passed.
 *
 * A service is asked without credentials, so that neither finding hides the other: a refusal is an
 * answer.
 */
#ifndef RIVET_NET_PROBE_H
#define RIVET_NET_PROBE_H

#include "net/token.h"

/* `path` is that of a GET. */
extern bool probe_http(const Server *server, const char *service, const Endpoint *endpoint,
					   const char *path);

/* `path` names a method, which gets an empty message. */
extern bool probe_grpc(const Server *server, const char *service, const Endpoint *endpoint,
					   const char *path);

/* `tokens` may be NULL.  `endpoint` is where they would be sent. */
extern bool probe_credentials(const Server *server, TokenSource *tokens, const Endpoint *endpoint);

#endif
