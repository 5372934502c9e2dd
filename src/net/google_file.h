/*
 * Reading Google's credential files and the files that they name. `origin` is for messages:
 * "option \"json\"". No error quotes the text, which may be secret even if it is no key.
 */
#ifndef RIVET_NET_GOOGLE_FILE_H
#define RIVET_NET_GOOGLE_FILE_H

#include "base/compat.h"
#include "net/json.h"

/* Every API accepts it, so one token serves them all. */
#define GOOGLE_SCOPE "https://www.googleapis.com/auth/cloud-platform"

/* A file's text, or NULL with errno set. */
extern char *google_file_read(const char *path);

/* The text without a byte order mark. Refuses UTF-16. */
extern const char *google_file_text(const char *text, const char *origin);

/* A field that must be a string, and not empty. */
extern const char *google_file_field(const json_t *object, const char *field, const char *origin);

pg_noreturn extern void google_file_refuse(const char *origin, const char *detail);
pg_noreturn extern void google_file_refuse_with_hint(const char *origin, const char *detail,
													 const char *hint);

#endif
