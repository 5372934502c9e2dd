/*
 * names.h
 *		What BigQuery allows as a name.
 */
#ifndef RIVET_BIGQUERY_NAMES_H
#define RIVET_BIGQUERY_NAMES_H

/* These take the server's encoding. */
extern bool bigquery_is_project_id(const char *name);
extern bool bigquery_is_dataset_id(const char *name);
extern bool bigquery_is_table_id(const char *name);

/* So do these, which put an underscore in place of each character that the ID cannot have. */
extern char *bigquery_fit_for_dataset_id(const char *name);
extern char *bigquery_fit_for_table_id(const char *name);

/*
 * These take and give UTF-8.  A column keeps its name if BigQuery allows it.  The result depends on
 * that name alone, so that it stays the same when other columns come and go.
 */
extern const char *bigquery_column_name(const char *name);
extern const char *bigquery_fold_name(const char *name);

#endif
