/*
 * storage.h
 *		Cloud Storage, where load jobs find their files.  URIs are "gs://bucket/name", in UTF-8.
 */
#ifndef RIVET_BIGQUERY_STORAGE_H
#define RIVET_BIGQUERY_STORAGE_H

#include "bigquery/upload.h"

typedef struct Storage Storage;

/* Uses no network. */
extern Storage *storage_create(Server *server);

/* Why BigQuery cannot load from the URI, which may hold one "*", as a sentence; or NULL. */
extern const char *storage_uri_fault(const char *uri);

/* One spelling for each object: the scheme and the bucket in lower case. */
extern char *storage_normal_uri(const char *uri);

/* The URI of `name` in the server's staging_uri, or NULL if it has none. */
extern char *storage_staging_uri(const Server *server, const char *name);

/* For rivet_check(): reports whether files could be staged, if the server has a staging_uri. */
extern void storage_check_staging(Server *server, bool has_credentials);

/* Creates an object, and never replaces one.  It appears, checksum verified, in the second call. */
extern Upload *storage_start_upload(const Storage *storage, const char *uri);
extern void storage_finish_upload(Upload *upload);

/* The URIs of the objects that match, in order.  A "*" stands for any text, slashes included. */
extern List *storage_list(const Storage *storage, const char *pattern);

/* A reply whose body ends with the object's last `size` bytes, or is all of a shorter one. */
extern HttpReply *storage_read_end(const Storage *storage, const char *uri, size_t size);

/* For cleaning up: an object that is gone already is fine, and a failure is only a warning. */
extern void storage_delete(const Storage *storage, const char *uri);

#endif
