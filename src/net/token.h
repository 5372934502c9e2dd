/*
 * A cached bearer token. Systems only pass a TokenSource to http.h or grpc.h, which fetch, renew
 * and send it. Wherever one is taken, NULL means no credentials.
 */
#ifndef RIVET_NET_TOKEN_H
#define RIVET_NET_TOKEN_H

#include "nodes/pg_list.h"

#include "net/endpoint.h"
#include "net/retry.h"

typedef struct TokenSource TokenSource;

typedef struct Token
{
	const char *value;
	int64 lifetime; /* milliseconds */
	List *headers;	/* from endpoint_header(), to send with it */
} Token;

/*
 * Gets a new token, allocating freely in the current memory context. If early, the old token still
 * works: try once, and return false if the issuer gives none. Otherwise succeed or raise an error.
 */
typedef bool (*TokenFetch)(void *arg, bool early, Token *token);

/*
 * The source lives in the current memory context. Nothing is fetched until a call needs it. Its
 * token outlives it, for later sources with the same server, options, mapping and `scope`, so that
 * a job's tables and rounds need not each ask for one.
 */
extern TokenSource *token_source_create(const Server *server, const char *scope, TokenFetch fetch,
										void *arg);

/*
 * The headers that authorize a call to the endpoint, in the current memory context. Refuses an
 * endpoint that would expose them. *serial identifies the token for token_refused().
 */
extern List *token_headers(TokenSource *source, const Endpoint *endpoint, uint64 *serial);

/* Forgets a token that a service refused. Returns whether to try again with a new one. */
extern bool token_refused(TokenSource *source, uint64 serial, Retry *retry);

#endif
