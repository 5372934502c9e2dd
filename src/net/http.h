/*
 * HTTP calls, with retries and token renewal. Any number can be in flight, and connections are
 * reused. Redirects are not followed.
 */
#ifndef RIVET_NET_HTTP_H
#define RIVET_NET_HTTP_H

#include "nodes/pg_list.h"

#include "net/endpoint.h"
#include "net/token.h"

#define HTTP_DEFAULT_MAX_REPLY (16 * 1024 * 1024)

typedef struct HttpCall HttpCall;

typedef struct HttpReply
{
	int status;		  /* 0 if there was no reply, which only a request with "once" can see */
	const char *body; /* followed by a zero byte; untrusted, see remote.h */
	size_t size;
	const char *headers; /* for http_reply_header() */
	int tries;			 /* above 1, an earlier try may have taken effect too */
} HttpReply;

/* Says whether sending the same request again may give a better reply. Sees no 2xx reply. */
typedef bool (*HttpIsTransient)(const HttpReply *reply);

/* Use a designated initializer: all fields after path are optional. */
typedef struct HttpRequest
{
	const char *service; /* for messages: "BigQuery" */
	const Endpoint *endpoint;
	const char *method;
	const char *path; /* "/a/b?c=d", with users' text passed through endpoint_escape() */

	TokenSource *tokens;
	List *headers; /* from endpoint_header() */
	const char *content_type;
	const char *body;
	size_t body_size;
	size_t max_reply;			  /* a longer body is an error; default HTTP_DEFAULT_MAX_REPLY */
	HttpIsTransient is_transient; /* default http_status_is_transient */
	bool once;					  /* never resend, except for a refused token */
} HttpRequest;

/*
 * Starts a call. The struct is copied but nothing that it points to: the body and the rest must
 * stay unchanged until the reply is there. The call is abandoned when the current memory context
 * is reset, so that context must not outlive them. May wait for a token.
 */
extern HttpCall *http_start(const HttpRequest *request);

/*
 * The final reply, or NULL if there is none yet. Does not turn the loop, but resends the request
 * when a retry is due. The final reply may have any status: a transient one means that the retries
 * ran out. Getting no reply at all is an error, unless the request has "once".
 */
extern const HttpReply *http_poll(HttpCall *call);

/* Waits for the final reply, which is valid until http_end(). */
extern const HttpReply *http_wait(HttpCall *call);

/* Frees the call and its reply, abandoning it if it is still in flight. */
extern void http_end(HttpCall *call);

/* A reply that outlives its call, in the current memory context. */
extern HttpReply *http_reply_copy(const HttpReply *reply);

/* Starts, waits and ends. The reply is in the current memory context. */
extern HttpReply *http_perform(const HttpRequest *request);

/* A copy of a reply header's value, or NULL. Letter case in the name does not matter. */
extern char *http_reply_header(const HttpReply *reply, const char *name);

/* True for 408, 429, and 5xx other than 501. */
extern bool http_status_is_transient(const HttpReply *reply);

/* The SQLSTATE for a failed reply's status, for errcode(). */
extern int http_sqlstate(int status);

#endif
