/* Where requests go, and how users' text is made safe for a URL or a header. */
#ifndef RIVET_NET_ENDPOINT_H
#define RIVET_NET_ENDPOINT_H

#include "base/server.h"

typedef struct Endpoint
{
	char *url;			 /* "https://host:port": lower case, no final slash */
	char *authority;	 /* "host:port", or "host" if no port was given */
	bool tls;			 /* the certificate and host name are then always verified */
	bool loopback;		 /* never reached through a proxy; may get credentials in plaintext */
	bool link_local;	 /* in 169.254.0.0/16, like the metadata services of clouds */
	bool direct;		 /* never reached through a proxy */
	const char *ca_file; /* NULL for the system's authorities */
} Endpoint;

/*
 * Parses a URL without a path, or raises an error that names the option. Uses no network, so
 * validators call it too. ca_file may be NULL.
 */
extern Endpoint *endpoint_parse(const char *option, const char *url, const char *ca_file);

/* The same for a URL with a path. *path gets the path and query, starting with a slash. */
extern Endpoint *endpoint_parse_with_path(const char *option, const char *url, const char *ca_file,
										  char **path);

/* The endpoint in one of a server's options, or else default_url, with the server's ca_file. */
extern Endpoint *endpoint_of_server(const Server *server, const char *option,
									const char *default_url);

/* Raises an error unless the endpoint has TLS or is loopback. */
extern void endpoint_require_private(const Endpoint *endpoint);

/* Percent-encodes UTF-8 text as one path segment, query value or form value. */
extern char *endpoint_escape(const char *text);

/* Builds "name: value" for a request's headers, refusing control characters. name is lower case. */
extern char *endpoint_header(const char *name, const char *value);

#endif
