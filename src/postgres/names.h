/*
 * names.h
 *		Names of local tables, as users write them in a job.
 */
#ifndef RIVET_POSTGRES_NAMES_H
#define RIVET_POSTGRES_NAMES_H

#include "nodes/primnodes.h"

#include "base/config.h"

/* Parses as SQL would, but never cuts a name short.  `setting` is the key that it came from. */
extern RangeVar *postgres_parse_table(const char *name, const char *setting);

/* A sink's "table", with its placeholders filled. */
extern RangeVar *postgres_target_name(Config *config);

#endif
