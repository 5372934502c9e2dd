/*
 * One libcurl handle on the event loop: an HTTP request, or the connection under gRPC. Holds what
 * both share: name lookup, proxies, TLS, the limit on silence, and what each failure means.
 */
#ifndef RIVET_NET_TRANSFER_H
#define RIVET_NET_TRANSFER_H

#include <curl/curl.h>

#include "net/endpoint.h"
#include "net/loop.h"

/* Why there was no reply. It needs no allocation, so that callbacks can fill it in. */
typedef struct NetFailure
{
	char detail[CURL_ERROR_SIZE];
	const char *hint; /* a constant, or NULL */
	bool permanent;
	bool timed_out;
} NetFailure;

typedef struct Transfer
{
	CURL *easy;	  /* NULL while closed */
	Watch *owner; /* its deadline is made due when the transfer is done */
	bool done;
	bool failed;
	NetFailure failure;
	int requests; /* how many went out; libcurl resends when a reused connection dies */

	/* Private. */
	curl_off_t bytes_moved;
	Watch silence;
} Transfer;

/* Creates the handle. The caller has seen to it that transfer_close() runs, even on an error. */
extern void transfer_open(Transfer *transfer, const Endpoint *endpoint, const char *path,
						  Watch *owner);

/* Hands it to the loop, once the caller has set its own options. */
extern void transfer_start(Transfer *transfer);

/* Never raises an error or waits. Does nothing if the transfer is zeroed or closed. */
extern void transfer_close(Transfer *transfer);

/* Each TLS record is a write of its own.  Between these two calls, a socket's writes share packets.
 */
extern void transfer_cork(curl_socket_t socket);
extern void transfer_uncork(void);

/* Describes a peer that said nothing for so many milliseconds. */
extern void transfer_describe_silence(NetFailure *failure, int64 duration);

#endif
