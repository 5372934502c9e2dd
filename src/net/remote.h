/* Text from a remote service, made fit for an error message. */
#ifndef RIVET_NET_REMOTE_H
#define RIVET_NET_REMOTE_H

/*
 * A copy of what should be UTF-8 that is valid in the server's encoding, on one line, of bounded
 * length, and free of the secrets that this process has sent.
 */
extern char *remote_text(const char *data, size_t size);

/* The same for a C string. NULL gives "". */
extern char *remote_cstring(const char *text);

/* Has remote_text() hide a secret, should a service echo it. */
extern void remote_hide(const char *secret);

#endif
