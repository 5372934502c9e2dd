/*
 * config.h
 *		Reading one JSON object of a job's definition.
 *
 * A Config remembers the keys that it was asked for, so the code that reads the keys is also the
 * only list of them: ask for every key, whether or not it applies, and config_finish() refuses the
 * rest.  Keys and choices match in any letter case, and null means absent.  A number or boolean
 * may also be written as a string.
 */
#ifndef RIVET_CONFIG_H
#define RIVET_CONFIG_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "base/compat.h"

typedef struct Config Config;

/* `path` names the object in messages: "sink", "source.replication". */
extern Config *config_parse(const char *json, const char *path);
extern JsonbValue *config_parse_value(const char *json);
extern Config *config_open_value(const JsonbValue *object, const char *path);
extern void config_finish(Config *config);

/* The raw value, or NULL. */
extern JsonbValue *config_value(Config *config, const char *key);

/* Whether the key has a value.  Does not make it a valid key. */
extern bool config_has(const Config *config, const char *key);

/* The keys as the user wrote them, null ones too, for an object whose keys are data. */
extern List *config_keys(const Config *config);

/* A string must not be blank. */
extern char *config_string(Config *config, const char *key, const char *fallback);
extern char *config_required_string(Config *config, const char *key);
extern bool config_bool(Config *config, const char *key, bool fallback);
extern int64 config_int(Config *config, const char *key, int64 fallback, int64 min, int64 max);
extern double config_number(Config *config, const char *key, double fallback, double min,
							double max);

/* A string or a number, as text; or NULL. */
extern char *config_scalar(Config *config, const char *key);

/* Interval text ("30s", "1 hour") or a number of seconds, as microseconds; never negative. */
extern int64 config_duration(Config *config, const char *key, int64 fallback);
extern int64 config_parse_duration(const char *text);

/* The value's index in `choices`, which ends with NULL. */
extern int config_choice(Config *config, const char *key, const char *const *choices, int fallback);

/* A list of distinct strings, or one string; NIL if absent. */
extern List *config_names(Config *config, const char *key);

/* A nested object, or NULL.  The caller finishes it. */
extern Config *config_object(Config *config, const char *key);

extern bool config_is_list(const JsonbValue *value);

/* The values of a JSON array, or the one value; a list of JsonbValue. */
extern List *config_elements(const JsonbValue *value, const char *path);

/* Puts other values, or one string, in place of those with the same keys. */
extern void config_override(Config *config, const Config *overrides);
extern void config_override_string(Config *config, const char *key, const char *text);

/*
 * In a job with "tables", config_fill() puts the source table's names in place of {schema} and
 * {table}.  Call it on each part of a name after parsing, so that the names stay text.  `escape`
 * may be NULL.
 */
extern void config_set_placeholders(Config *config, const char *schema, const char *table);
extern char *config_fill(const Config *config, const char *text, char *(*escape)(const char *name));

/* The objects of a JSON array, or the one object; a list of Config. */
extern List *config_open_list(const JsonbValue *value, const char *path);

/* "sink.table_id" */
extern char *config_path(const Config *config, const char *key);

/* Raises 'invalid value for "sink.key"'.  Both texts are sentences; the hint may be NULL. */
pg_noreturn extern void config_reject(const Config *config, const char *key, const char *detail,
									  const char *hint);

/* Raises 'missing key "sink.key"'. */
pg_noreturn extern void config_missing(const Config *config, const char *key, const char *hint);

#endif
