//! The listeners and the service that tie a cluster to an Elasticsearch.

use super::{Gateway, replies, requests};
use crate::{Failure, proto::TextSearch};

impl Gateway {
    pub(super) async fn read_text_search(&self) -> Result<TextSearch, Failure> {
        let mut listener_spaces = Vec::new();
        let spaces = replies::space_ids(&self.ask_meta(&requests::list_spaces()).await?)?;
        for space in spaces {
            if replies::has_listeners(&self.ask_meta(&requests::list_listeners(space)).await?)? {
                listener_spaces.push(space);
            }
        }
        let indexes = replies::text_indexes(&self.ask_meta(&requests::list_text_indexes()).await?)?;
        let services = self.ask_meta(&requests::list_text_services()).await?;
        Ok(TextSearch {
            listener_spaces,
            indexes,
            signed_in: replies::has_text_service(&services)?,
        })
    }

    /// The full-text indexes stay in the catalogue. Dropping one would delete it in Elasticsearch,
    /// where another cluster may still use it.
    pub(super) async fn detach_from_text_search(&self) -> Result<(), Failure> {
        let ties = self.read_text_search().await?;
        for space in ties.listener_spaces {
            self.ask_meta(&requests::remove_listeners(space)).await?;
        }
        if ties.signed_in {
            self.ask_meta(&requests::sign_out_of_text_service()).await?;
        }
        Ok(())
    }
}
